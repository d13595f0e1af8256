import torch

from longtalk_server.decode import sampling


def test_the_cpus_summary_of_logits_is_the_one_that_a_gpu_computes():
    logits = 8 * torch.randn(5, 3000, generator=torch.Generator().manual_seed(0))
    logits[1, ::2] = -torch.inf
    torch.testing.assert_close(
        sampling._summarise_on_cpu(logits), sampling._summarise(logits), atol=1e-4, rtol=0
    )
