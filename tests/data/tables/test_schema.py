import pandas as pd

from werm.data.tables.reader import open_rows
from werm.data.tables.schema import iterate_frames, read_frame
from werm.preprocessing.type_inference import infer_column_types


def test_blocks_concatenate_to_the_whole_frame():
    header = ["amount", "day", "town"]
    rows = [[f"{i}.5" if i else "NA", f"2024-01-{i + 10}", "abc"[i % 3]] for i in range(10)]
    with open_rows("rows", header, rows) as table:
        specs = infer_column_types(table, header, ())
        blocks, frame = list(iterate_frames(table, specs, block_size=4)), read_frame(table, specs)
    assert list(map(len, blocks)) == [4, 4, 2]
    assert [dtype.kind for dtype in frame.dtypes] == ["f", "M", "O"]
    concatenated = pd.concat(blocks, ignore_index=True).astype({"town": str})
    pd.testing.assert_frame_equal(concatenated, frame.astype({"town": str}))
