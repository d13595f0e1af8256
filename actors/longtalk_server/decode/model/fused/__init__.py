"""The Llama family's whole step in int8 as one native function, for x86 CPUs.

No library has a CPU kernel that attends over paged 16-bit KV, so these are written for Numba, whose wheel
holds its compiler. Each row is computed alone and in a fixed order. A token's logits are therefore the same
to the bit in any batch, in any chunks and on any number of threads.
"""
