import pytest

from longtalk_server.errors import SetupError
from longtalk_server.runtime.ontology import load_concepts
from longtalk_server.text.concepts import RELATED_WEIGHT, SYNONYM_WEIGHT, phrase

SKOS = """@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
<urn:a> skos:prefLabel "optical tweezers"@en, "光镊"@zh ; skos:altLabel "laser trap" ; skos:broader <urn:b> .
<urn:b> skos:prefLabel "micromanipulation" ."""


def test_a_skos_file_gives_synonyms_and_neighbours(tmp_path):
    (path := tmp_path / "lab.ttl").write_text(SKOS, encoding="utf-8")
    assert load_concepts([path]).expand("Is the laser trap on?") == {
        phrase("optical tweezers"): SYNONYM_WEIGHT,
        phrase("光镊"): SYNONYM_WEIGHT,
        phrase("micromanipulation"): RELATED_WEIGHT,
    }


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gone.ttl", None, "cannot be read"),
        ("bad.ttl", "<a> <b", "not valid turtle"),
        ("bad.owl", "<rdf", "not valid xml"),
        ("empty.ttl", "", "no labelled"),
        ("graph.jsonld", "{}", "must be Turtle"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(SetupError, match=f"{name}.*{cause}"):
        load_concepts([tmp_path / name])


@pytest.mark.parametrize(
    ("name", "asked", "found"),
    [
        ("physh_skos_compat.ttl", "Majorana fermions", "fermions"),
        ("stato.owl", "Wilcoxon rank-sum test", "Mann-Whitney U-test"),
    ],
)
def test_public_ontologies_load(public_data, name, asked, found):
    concepts = load_concepts([public_data / "ontologies" / name])
    assert len(concepts) > 700
    assert phrase(found) in concepts.expand(asked)
