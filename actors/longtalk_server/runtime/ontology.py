"""Reads concept graphs: the built-in one, and the operator's SKOS or OWL files."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from longtalk_server.errors import SetupError
from longtalk_server.text.concepts import Concept, Concepts

_OBO = "http://purl.obolibrary.org/obo/"
_OBO_SYNONYMS = (
    f"{_OBO}IAO_0000111",  # editor preferred term
    f"{_OBO}IAO_0000118",  # alternative term
    "http://www.geneontology.org/formats/oboInOwl#hasExactSynonym",
)


def load_concepts(paths: Iterable[Path] = ()) -> Concepts:
    """Raises SetupError for a file that cannot be read or names no concept."""
    return Concepts(chain(_built_in(), *(_read_rdf(Path(path)) for path in paths)))


def _built_in() -> Iterator[Concept]:
    for line in Path(__file__).with_name("concepts.txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            names, _, related = line.partition(" > ")
            labels = tuple(names.split(" | "))
            yield Concept(labels[0], labels, tuple(filter(None, related.split(", "))))


def _read_rdf(path: Path) -> list[Concept]:
    # Most servers have no ontology, and need not pay for importing rdflib in every actor.
    from rdflib import OWL, RDF, RDFS, SKOS, Graph, URIRef
    from rdflib.util import guess_format

    syntax = guess_format(str(path)) or "turtle"
    if syntax not in ("xml", "turtle", "nt", "n3"):
        raise SetupError(f"The ontology {path} must be Turtle, N-Triples or RDF/XML.")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SetupError(f"The ontology {path} cannot be read: {error.strerror}.") from error
    if syntax == "xml" and data.lstrip().startswith((b"@prefix", b"@base", b"#")):
        syntax = "turtle"  # Editors save Turtle as .owl too.
    try:
        graph = Graph().parse(data=data, format=syntax)
    except Exception as error:  # Each of rdflib's parsers raises kinds of its own.
        cause = " ".join(str(error).split())[:200]
        raise SetupError(f"The ontology {path} is not valid {syntax}: {cause}") from error

    naming = (SKOS.prefLabel, RDFS.label, SKOS.altLabel, SKOS.hiddenLabel, *map(URIRef, _OBO_SYNONYMS))
    linking = (
        SKOS.broader,
        SKOS.narrower,
        SKOS.related,
        SKOS.exactMatch,
        RDFS.subClassOf,
        OWL.equivalentClass,
    )
    concepts = []
    for subject in sorted({*graph.subjects(SKOS.prefLabel), *graph.subjects(RDF.type, OWL.Class)}, key=str):
        labels = [label for name in naming for label in sorted(map(str, graph.objects(subject, name)))]
        related = [
            str(node) for link in linking for node in graph.objects(subject, link) if type(node) is URIRef
        ]
        if labels:
            concepts.append(Concept(str(subject), tuple(dict.fromkeys(labels)), tuple(related)))
    if not concepts:
        raise SetupError(f"The ontology {path} has no labelled SKOS concept or OWL class.")
    return concepts
