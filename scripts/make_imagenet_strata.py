"""Write the packaged table of ImageNet-1k's strata, from timm's wnids and WordNet 3.0."""

import argparse
from pathlib import Path

from timm.data import ImageNetInfo

from werm.data.datasets.synsets import DEFAULT_SYNSETS, NO_STRATUM, STRATA_FILE
from werm.data.datasets.wordnet import WordNet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", nargs="?", type=Path, default="data", help="holds nltk_data")
    wordnet = WordNet(parser.parse_args().data_dir)
    lines = ["wnid\tname\tstratum"]
    for wnid in sorted(ImageNetInfo("imagenet-1k").label_names()):
        stratum = "_".join(sorted(wordnet.find_ancestors(wnid) & DEFAULT_SYNSETS.keys()))
        lines.append(f"{wnid}\t{wordnet.word(wnid)}\t{stratum or NO_STRATUM}")
    table = Path(__file__).resolve().parents[1] / "src" / "werm" / "data" / "datasets" / STRATA_FILE
    table.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"Wrote {len(lines) - 1} classes to {table}")


if __name__ == "__main__":
    main()
