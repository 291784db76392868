"""ImageNet's strata: a class's stratum is the set of its strict ancestors among given synsets."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from werm.errors import WermError
from werm.utils.messages import format_items

NO_STRATUM = "no_strata"
STRATA_FILE = "imagenet-strata.tsv"
WNID = re.compile(r"n\d{8}")

# The high-level synsets of Vogel et al. 2020.
DEFAULT_SYNSETS = {
    "n01627424": "amphibian",
    "n00015388": "animal",
    "n02729837": "appliance",
    "n01503061": "bird",
    "n03122748": "covering",
    "n03183080": "device",
    "n03309808": "fabric",
    "n02512053": "fish",
    "n11669921": "flower",
    "n07566340": "foodstuff",
    "n13134947": "fruit",
    "n12992868": "fungus",
    "n03405725": "furniture",
    "n09287968": "geological_formation",
    "n01905661": "invertebrate",
    "n01861778": "mammal",
    "n03800933": "musical_instrument",
    "n00017222": "plant",
    "n01661091": "reptile",
    "n04285146": "sports_equipment",
    "n04341686": "structure",
    "n04451818": "tool",
    "n13104059": "tree",
    "n04516672": "utensil",
    "n07707451": "vegetable",
    "n04524313": "vehicle",
}


def compute_class_strata(
    wnids: Sequence[str], synsets: Sequence[str] | None, data_dir: Path
) -> list[str]:
    """Return the name of each class's stratum, such as `animal/fish`.

    WordNet is not needed for ImageNet-1k's classes with any subset of the default synsets.

    Args:
        wnids: the WordNet id of each class.
        synsets: ids (`n02084071`), names (`dog.n.01`) or words (`dog`); None for the defaults.
        data_dir: WordNet is searched for in its subdirectory `nltk_data`, and downloaded there.
    """
    if invalid := [wnid for wnid in wnids if not WNID.fullmatch(wnid)]:
        raise WermError(
            f"The class {format_items(invalid)} is not a WordNet id such as n01440764, so it has "
            "no stratum. Name each class's directory by its id, and remove any others."
        )
    if synsets is not None and not synsets:
        raise WermError("dataset.synsets is empty. List some, or give null for the defaults.")
    default_ids = {word: wnid for wnid, word in DEFAULT_SYNSETS.items()}
    requested = [name.strip().lower().replace(" ", "_") for name in synsets or DEFAULT_SYNSETS]
    requested = [default_ids.get(name, name) for name in requested]

    ancestors = read_default_ancestors()
    if ancestors.keys() >= set(wnids) and DEFAULT_SYNSETS.keys() >= set(requested):
        words = {wnid: DEFAULT_SYNSETS[wnid] for wnid in requested}
    else:
        from werm.data.datasets.wordnet import WordNet  # imports nltk

        wordnet = WordNet(data_dir)
        ancestors = {wnid: wordnet.find_ancestors(wnid) for wnid in wnids}
        all_ancestors = set().union(*ancestors.values())
        selected = {
            n if WNID.fullmatch(n) else wordnet.find_id(n, all_ancestors) for n in requested
        }
        words = {wnid: DEFAULT_SYNSETS.get(wnid) or wordnet.get_word(wnid) for wnid in selected}

    # Two senses of one word must not merge their strata.
    word_counts = Counter(words.values())
    names = {
        wnid: word if word_counts[word] == 1 else f"{word}_{wnid}" for wnid, word in words.items()
    }
    return [
        "/".join(names[each] for each in sorted(ancestors[wnid] & names.keys())) or NO_STRATUM
        for wnid in wnids
    ]


def read_default_ancestors() -> dict[str, set[str]]:
    """Return, for each class of ImageNet-1k, its strict ancestors among the default synsets."""
    lines = resources.files(__package__).joinpath(STRATA_FILE).read_text("utf-8").splitlines()
    rows = csv.DictReader(lines, delimiter="\t")
    return {row["wnid"]: set(WNID.findall(row["stratum"])) for row in rows}
