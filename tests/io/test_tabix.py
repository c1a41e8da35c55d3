import gzip

import pysam
import pytest

from cellqtl.io.tabix import LARGEST_POSITION, write_indexed


def write(path, text):
    write_indexed(path, ["gene", "chrom", "pos"], [text.encode()], chrom="chrom", pos="pos")
    return path


def test_the_index_skips_the_header_and_counts_from_one(tmp_path):
    text = f"a\t1\t5\nb\t1\t6\nc\t1\t{LARGEST_POSITION}\nd\tHLA-A*01:01\t1\n"
    path = write(tmp_path / "t.tsv.gz", text)
    assert gzip.decompress(path.read_bytes()).decode() == "gene\tchrom\tpos\n" + text
    with pysam.TabixFile(str(path)) as table:
        assert table.contigs == ["1", "HLA-A*01:01"]
        assert list(table.fetch(region="1:6-6")) == ["b\t1\t6"]
        assert list(table.fetch(region="1:7")) == [f"c\t1\t{LARGEST_POSITION}"]


@pytest.mark.parametrize("text", ["a\t1\t9\nb\t1\t5\n", "a\t1\t5\nb\t2\t5\nc\t1\t9\n"])
def test_lines_out_of_order_get_no_index(tmp_path, text):
    with pytest.raises(OSError, match="index"):
        write(tmp_path / "t.tsv.gz", text)
    assert not (tmp_path / "t.tsv.gz.tbi").exists()


def test_a_file_that_cannot_be_created(tmp_path):
    with pytest.raises(FileNotFoundError):
        write(tmp_path / "absent" / "t.tsv.gz", "")
