import pandas as pd
import pytest
from text_files import saved

from cellqtl.errors import InputError
from cellqtl.io.genes.annotation import locate_genes, read_annotation
from cellqtl.io.text import open_text


def gtf_row(feature, start, end, strand, attributes):
    return f"chr1\tsource\t{feature}\t{start}\t{end}\t.\t{strand}\t.\t{attributes}\n"


GENE_ROWS = gtf_row("gene", 101, 200, "+", 'gene_id "a";') + gtf_row("gene", 301, 400, "-", 'gene_id "b";')
EXONS = (
    gtf_row("exon", 150, 200, "+", 'havana_gene_id "other"; gene_id "a";')
    + gtf_row("exon", 101, 120, "+", 'gene_id "a";')
    + gtf_row("exon", 301, 400, "-", "gene_id b;")
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("genes.gtf.gz", "##format: gtf\n" + GENE_ROWS + EXONS),
        ("exons.txt", EXONS),
        ("genes.bed", "track name=genes\nchr1\t100\t200\ta\t0\t+\nchr1\t300\t400\tb\t0\t-\n"),
        ("genes.bed", "chr\tstart\tend\tname\tstrand\nchr1\t100\t200\ta\t+\nchr1\t300\t400\tb\t-\n"),
        ("genes.txt", "#chr\tstart\tend\tgene\tstrand\nchr1\t100\t200\ta\t+\nchr1\t300\t400\tb\t-\n"),
        ("genes.txt", "chr\tstart\tend\tgene\tstrand\nchr1\t101\t200\ta\t+\nchr1\t301\t400\tb\t-\n"),
        ("limix.txt", "feature_id chromosome start end feature_strand\na chr1 101 200 +\nb chr1 301 400 -\n"),
        ("granges.csv", '"","seqnames","start","end","strand"\n"a","chr1",101,2e+02,"+"\n"b","chr1",301,400,"-"\n'),
        (
            "biomart.csv",
            "Gene stable ID,Strand,Chromosome/scaffold name,Gene start (bp),Gene end (bp)\n"
            "a,1,chr1,101,200\nb,-1,chr1,301,400\nunplaced,NA,NA,NA,NA\n",
        ),
    ],
)
def test_every_format_gives_the_same_genes(tmp_path, name, text):
    genes = read_annotation(saved(tmp_path, text, name))
    assert genes.columns.tolist() == ["gene_id", "gene_name", "chrom", "start", "end", "strand", "tss"]
    assert genes.to_numpy().tolist() == [["a", "", "chr1", 101, 200, "+", 101], ["b", "", "chr1", 301, 400, "-", 400]]
    assert genes["tss"].dtype == "int64"


@pytest.mark.parametrize(
    "text", ["1\t99\t100\ta\n", "1\t100\t100\ta\n", "chr,start,end,gene_id\n1,99,100,a\n", "gene,chr,tss\na,1,100\n"]
)
def test_single_bases(tmp_path, text):
    assert read_annotation(saved(tmp_path, text))[["start", "end", "tss"]].to_numpy().tolist() == [[100, 100, 100]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "gene,start,end\na,1,2\n", "no column for 'chromosome'; its header is 'gene'"),
        ("a.txt", "gene,chr,start,end\na,1,9,2\n", "line 2, column 'start': '9' is past the end"),
        ("a.txt", "gene,chr,start,end\na,1,1.5,2\n", "not a position"),
        ("a.txt", "gene,chr,start,end,strand\na,1,1,2,up\n", "'up' is not a strand"),
        ("a.gtf", GENE_ROWS + EXONS[:20], "line 3: the file stops"),
        ("a.gtf", GENE_ROWS.replace("301", "x"), "line 2: .* is not a GTF row"),
        ("a.gtf", "# nothing\n", "no genes"),
        ("a.gff3", gtf_row("gene", 1, 2, "+", "Note=a"), "no gene_id"),
    ],
)
def test_faults_are_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_annotation(saved(tmp_path, text, name))


def test_locating(tmp_path):
    rows = [
        "ENSG01.5,A,chr1,10",
        "ENSG02.1,AL627309.1,chr1,20",
        "ENSG03.1_PAR_Y,PAR,chrY,30",
        "ENSG03.1,PAR,chrX,40",
        "ENSG04.1,TWIN,chr2,50",
        "ENSG05.2_3,TWIN,chr3,60",
        "ENSG06.1,HLA,CHR_HSCHR6_MHC_COX,70",
        "ENSG07.1,HLA,6,80",
        "ENSG08.1,,chr4,90",
        "ENSG08.2,,chr4,100",
        "ENSG01.5,A,chr1,10",
        "B.1,A,chr1,10",
    ]
    annotation = read_annotation(saved(tmp_path, "\n".join(["gene_id,gene_name,chrom,tss", *rows])))
    expected = {
        **dict.fromkeys(["ENSG01.5", "ENSG01", "ENSG01.2", "A"], (10, "")),
        **dict.fromkeys(["ENSG03", "ENSG03.1", "PAR"], (40, "")),
        **dict.fromkeys(["AL627309.2", "AL627309", "B", ""], (0, "not_in_annotation")),
        **dict.fromkeys(["TWIN", "ENSG08"], (0, "ambiguous_annotation")),
        "AL627309.1": (20, ""),
        "ENSG03.7_PAR_Y": (30, ""),
        "ENSG05": (60, ""),
        "HLA": (80, ""),
        "ENSG08.2": (100, ""),
    }
    for rows in (annotation, annotation[::-1]):
        located = locate_genes(list(expected), rows)
        assert located["gene_id"].tolist() == list(expected)
        assert list(zip(located["tss"], located["status"], strict=True)) == list(expected.values())
    assert locate_genes([], annotation).empty


def test_gtf_and_published_tss_table_agree(public_data):
    from_gtf = read_annotation(public_data / "annotation/ensembl_grch37.head.gtf.gz")
    table = read_annotation(public_data / "annotation/Homo_sapiens.GRCh37.87.bed.gz")
    assert (len(from_gtf), len(table)) == (69, 57905)
    assert set(from_gtf["strand"]) == {"+", "-"}
    assert locate_genes(from_gtf["gene_id"], table)["tss"].tolist() == from_gtf["tss"].tolist()


def test_gencode_without_its_gene_rows(public_data, tmp_path):
    path = public_data / "annotation/gencode_human.gtf.gz"
    with open_text(path) as lines:
        rest = "".join(line for line in lines if "\tgene\t" not in line)
    genes = read_annotation(path)
    assert (len(genes), genes["gene_name"][0]) == (119, "DDX11L1")
    # The file ends inside its last gene.
    pd.testing.assert_frame_equal(read_annotation(saved(tmp_path, rest, "rest.gtf"))[:118], genes[:118])


def test_limix_annotation(public_data):
    annotation = read_annotation(public_data / "geuvadis/Geuvadis_CEU_Annot.txt")
    located = locate_genes(["ENSG00000189339", "ENSG00000189339.2"], annotation)
    assert len(annotation) == 839
    assert located[["chrom", "start", "end"]].to_numpy().tolist() == [["1", 1592939, 1624167]] * 2
