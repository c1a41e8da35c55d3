import json

import numpy as np
import pandas as pd
import pytest
from genotype_files import rewrite_vcf
from small_study import SmallStudy

import cellqtl
from cellqtl import InputError
from cellqtl.cli.main import main

TEST_COLUMNS = ["status", "n_donors", "effect_reads", "other_reads", "effect_share", "p_ase"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    study = SmallStudy(tmp_path_factory.mktemp("run"))
    study.phenotypes.iloc[::6] *= -1
    return study, study.map(permutations=100, threads=1)


class Reads:
    """Every donor is heterozygous at three sites of each eGene. The haplotype that raises it has 14 reads of 20."""

    def __init__(self, run, folder):
        study, self.result = run
        self.folder, self.donors, self.header, self.n_runs = folder, study.donors, [], 0
        self.leads = self.result.genes[self.result.genes["is_egene"]].reset_index(drop=True)
        rng = np.random.default_rng(0)
        self.records, rows = {}, []
        for lead in self.leads.itertuples():
            copies = study.calls[int(lead.variant_id[1:])].astype(int)
            side = rng.integers(0, 2, len(copies))
            calls = [["0|0", ["1|0", "0|1"][s], "1|1"][n] for n, s in zip(copies, side, strict=True)]
            self.records[lead.chrom, lead.pos] = [lead.other_allele, lead.effect_allele, "GT", *calls]
            for pos in lead.tss + np.array([11, 1011, 2011]):
                alt_side = rng.integers(0, 2, len(copies))
                self.records[lead.chrom, pos] = ["C", "T", "GT", *np.array(["1|0", "0|1"])[alt_side]]
                alt = np.where(copies == 1, np.where((alt_side == side) == (lead.beta > 0), 14, 6), 10)
                rows += [(d, lead.chrom, pos, "C", "T", 20 - n, n) for d, n in zip(self.donors, alt, strict=True)]
        names = ["donor", "contig", "position", "refAllele", "altAllele", "refCount", "altCount"]
        self.counts = pd.DataFrame(rows, columns=names)

    def lead(self, gene):
        return self.records[self.leads["chrom"][gene], self.leads["pos"][gene]]

    def sites(self, gene):
        return [self.records[self.leads["chrom"][gene], self.leads["tss"][gene] + at] for at in (11, 1011, 2011)]

    def vcf(self):
        columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *self.donors]
        rows = [[f"chr{c}", str(p), ".", *r[:2], ".", ".", ".", *r[2:]] for (c, p), r in sorted(self.records.items())]
        header = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">', *self.header]
        header += ["##contig=<ID=chr1>", "##contig=<ID=chr2>"]
        (self.folder / "phased.vcf").write_text("\n".join([*header, *map("\t".join, [columns, *rows]), ""]))
        return self.folder / "phased.vcf"

    def table(self):
        self.counts.to_csv(self.folder / "counts.tsv", sep="\t", index=False)
        return self.folder / "counts.tsv"

    def ase(self, **options):
        self.n_runs += 1
        files = {"allele_counts": self.table(), "genotypes": self.vcf(), "out": self.folder / f"out{self.n_runs}"}
        return cellqtl.ase(self.result.folder, threads=1, **files | options)


@pytest.fixture
def reads(run, tmp_path):
    return Reads(run, tmp_path)


def assert_same(left, right):
    pd.testing.assert_frame_equal(left[TEST_COLUMNS], right[TEST_COLUMNS], atol=1e-4)


def test_eqtls_of_both_signs_replicate(reads):
    table = reads.ase()
    assert set(np.sign(table["beta"])) == {-1, 1} and table["replicates"].all() and table["same_sign"].all()
    assert (table["effect_reads"] == 3 * table["n_heterozygous"] * np.where(table["beta"] > 0, 14, 6)).all()
    np.testing.assert_allclose(table["effect_share"], np.where(table["beta"] > 0, 0.7, 0.3), atol=0.01)
    np.testing.assert_allclose(table["p_ase"], 2 * 0.5 ** table["n_donors"].astype(float))
    assert (reads.ase(test="lrt")["p_ase"] == table["p_lrt"]).all()


def test_imbalance_of_the_other_sign_does_not_replicate(reads):
    reads.counts[["refCount", "altCount"]] = reads.counts[["altCount", "refCount"]].to_numpy()
    table = reads.ase()
    assert (table["q"] < 0.1).all() and not table["same_sign"].any() and not table["replicates"].any()


def test_donors_are_not_counted_in_a_cell_type_that_lacks_one(reads):
    reads.counts = pd.concat([reads.counts.assign(cell_type="all"), reads.counts.assign(cell_type="other")])
    assert reads.ase()["n_donors"].notna().all()
    reads.counts = reads.counts.query("cell_type == 'other' or donor != 'D7'")
    table = reads.ase()
    assert table["n_donors"].isna().all() and table["replicates"].all()


def test_the_command_writes_beside_the_run(reads, capsys):
    main(["ase", str(reads.result.folder), "--allele-counts", str(reads.table()), "--genotypes", str(reads.vcf())])
    assert f"{len(reads.leads)} (100%)" in capsys.readouterr().out
    assert json.loads((reads.result.folder / "ase.json").read_text())["counts"]["n_counts"] == len(reads.counts)


def test_alleles_and_donors_go_by_name_not_by_order(reads):
    expected = reads.ase()
    reads.donors = reads.donors[::-1]
    for record in reads.records.values():
        record[3:] = record[:2:-1]
    for record in (reads.lead(0), *reads.sites(1)):
        record[:] = [record[1], record[0], "GT", *(call.translate(str.maketrans("01", "10")) for call in record[3:])]
    for record in reads.sites(2):
        record[1:] = ["G,T", "GT", *(call.replace("1", "2") for call in record[3:])]
    reads.counts = pd.concat([reads.counts.sample(frac=1, random_state=0), reads.counts.head(300)])
    assert_same(reads.ase(), expected)
    rewrite_vcf(reads.vcf(), reads.folder / "phased.bcf", "wb")
    assert_same(reads.ase(genotypes=reads.folder / "phased.bcf"), expected)


@pytest.mark.parametrize("tool", ["gatk", "bam2h5", "cht"])
def test_files_per_donor(reads, tool):
    paths = [reads.folder / f"{donor}.counts.txt" for donor in reads.donors]
    for column, (donor, path) in enumerate(zip(reads.donors, paths, strict=True), start=3):
        own = reads.counts[reads.counts["donor"] == donor].drop(columns="donor")
        if tool == "gatk":
            own.assign(totalCount=20, variantID=".").to_csv(path, sep="\t", index=False)
        elif tool == "bam2h5":
            own.insert(4, "genotype", "0|1")
            own.assign(other=0).to_csv(path, sep=" ", index=False, header=False)
        else:
            lines = ["CHROM TEST.SNP.POS TEST.SNP.REF.ALLELE TEST.SNP.ALT.ALLELE REGION.SNP.POS REGION.SNP.HET.PROB"]
            lines = [lines[0] + " REGION.SNP.REF.HAP.COUNT REGION.SNP.ALT.HAP.COUNT", "NA NA NA"]
            for lead in reads.leads.itertuples():
                alt = 14 if lead.beta > 0 else 6
                pair = (20 - alt, alt) if reads.lead(lead.Index)[column] in ("0|1", "1|0") else (0, 0)
                sites = [[lead.tss + 11, lead.tss + 1011, lead.tss + 2011], *([value] * 3 for value in (0.99, *pair))]
                variant = f"chr{lead.chrom} {lead.pos} {lead.other_allele} {lead.effect_allele}"
                lines.append(" ".join([variant, *(";".join(map(str, values)) for values in sites)]))
            path.write_text("\n".join([*lines, ""]))
    columns = TEST_COLUMNS[:4] if tool == "cht" else TEST_COLUMNS  # with fewer sites, the dispersions differ
    pd.testing.assert_frame_equal(reads.ase(allele_counts=paths)[columns], reads.ase()[columns])


@pytest.mark.parametrize("header", [[], ['##FORMAT=<ID=PS,Number=1,Type=Integer,Description="">']])
def test_only_sites_in_the_phase_set_of_the_lead_give_reads(reads, header):
    reads.header = header
    for record, label in zip((reads.lead(0), *reads.sites(0)), ("7", "7", "8", "."), strict=True):
        record[2:] = ["GT:PS", *(f"{call}:{label}" for call in record[3:])]
    reads.sites(1)[0][2:] = ["GT:PS", *(f"{call}:." for call in reads.sites(1)[0][3:])]
    for record in (reads.sites(2)[0], reads.lead(3)):
        record[3:] = [call.replace("|", "/") for call in record[3:]]
    table = reads.ase()
    assert table["n_sites"][:4].tolist() == [1, 3, 2, 0] and table["status"][3] == "no_phased_sites"


def test_files_phased_apart_are_not_joined(reads):
    lead = (reads.leads["chrom"][0], reads.leads["pos"][0])
    others, reads.records = reads.records, {lead: reads.records.pop(lead)}
    apart = reads.vcf().rename(reads.folder / "apart.vcf")
    reads.records = others
    assert reads.ase(genotypes=[apart, reads.vcf()])["status"][:2].tolist() == ["no_phased_sites", "tested"]


def test_each_untested_gene_says_why(reads):
    del reads.records[reads.leads["chrom"][0], reads.leads["pos"][0]]
    reads.lead(1)[1] = "T"
    reads.lead(2)[3:] = ["0|0"] * 60
    reads.lead(3)[3:] = ["0|1"] * 4 + [".|."] * 56
    for record in reads.sites(4):
        record[3:] = ["1|1"] * 60
    is_fifth = (reads.counts["position"] - reads.leads["tss"][5]).isin([11, 1011, 2011])
    reads.counts.loc[is_fifth, ["refCount", "altCount"]] = [30, 0]
    table = reads.ase()
    assert table["status"][:7].tolist() == [
        *("lead_not_in_genotypes", "lead_alleles_differ", "no_heterozygous_donors", "too_few_donors", "no_reads"),
        *("only_doubtful_sites", "tested"),
    ]
    assert table[["p_ase", "q", "effect_share"]][:6].isna().all(axis=None) and not table["replicates"][:6].any()
    assert set(reads.ase(min_donors=100)["status"][6:]) == {"too_few_donors"}


def test_exons_and_shared_sites(reads):
    def row(gene, kind, first, last, name=None):
        lead = reads.leads.iloc[gene]
        place = f"{lead.tss + first}\t{lead.tss + last}"
        return f'{lead.chrom}\t.\t{kind}\t{place}\t.\t+\t.\tgene_id "{name or lead.gene_id}";\n'

    rows = [row(gene, "gene", 0, 20_000) for gene in range(4)]
    rows += [row(0, "exon", 0, 11), row(0, "exon", 5, 1010), row(0, "exon", 2011, 2050)]
    rows += [row(1, "gene", 1000, 1100, "inside"), row(2, "gene", 0, 3000, "over")]
    (path := reads.folder / "genes.gtf").write_text("".join(rows))
    table = reads.ase(genes=path)
    assert table["n_sites"][:4].tolist() == [2, 2, 0, 3]
    assert table["status"][[2, 4]].tolist() == ["only_shared_sites", "not_in_annotation"]
    assert reads.ase(genes=path, regions="body")["n_sites"][0] == 3


def test_a_cell_type_gets_its_own_reads(reads):
    expected = reads.ase()
    other = reads.counts.assign(cell_type="other", refCount=10, altCount=10)
    reads.counts = pd.concat([other, reads.counts.assign(cell_type=reads.leads["cell_type"][0])])
    assert_same(reads.ase(), expected)
    reads.counts = other
    with pytest.raises(InputError, match="cell types"):
        reads.ase()


def unphase(reads):
    for record in reads.records.values():
        record[3:] = [call.replace("|", "/") for call in record[3:]]


def shift_counts(reads):
    reads.counts["position"] += 7


def shift_counts_and_genotypes(reads):
    shift_counts(reads)
    reads.records = {(chrom, pos + 7): record for (chrom, pos), record in reads.records.items()}


def another_persons_genotypes(reads):
    for record in list(reads.records.values())[::3] + list(reads.records.values())[1::3]:
        record[3] = "0|0"


def another_persons_reads(reads):
    reads.counts.loc[(reads.counts["donor"] == "D1") & (reads.counts.index // 60 % 3 > 0), "altCount"] = 0
    reads.counts.loc[reads.counts["altCount"] == 0, "refCount"] = 20


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (unphase, "not phased"),
        (shift_counts, "0 of .* counted sites"),
        (shift_counts_and_genotypes, "0 of .* lead variants"),
        (another_persons_genotypes, "'D0' contradict"),
        (another_persons_reads, "'D1' contradict"),
        (lambda reads: reads.counts.pop("donor"), "no donor column"),
        (lambda reads: reads.counts.pop("altCount"), "no column for 'altCount'"),
        (lambda reads: reads.counts.replace({"donor": {"D1": "D2"}}, inplace=True), "different counts"),
        (lambda reads: reads.counts.replace({"refCount": {6: -6}}, inplace=True), "not a whole number"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(reads, spoil, message):
    spoil(reads)
    with pytest.raises(InputError, match=message):
        reads.ase()


def test_another_annotation_or_genotypes_without_phase_are_refused(reads, run):
    genes = run[0].genes
    genes.assign(start=genes["start"] + 10**5, end=genes["end"] + 10**5).to_csv(reads.folder / "g.csv", index=False)
    with pytest.raises(InputError, match="another genome build"):
        reads.ase(genes=reads.folder / "g.csv")
    with pytest.raises(InputError, match="phased VCF or BCF"):
        reads.ase(genotypes=run[0].files()["genotypes"])


def test_leads_on_the_other_strand_put_palindromes_in_doubt(reads):
    study = SmallStudy(reads.folder)
    files = study.files()
    bim = files["genotypes"].with_suffix(".bim")
    bim.write_text("".join(line.replace("\tG", "\tT") if line[0] == "2" else line for line in bim.open()))
    reads = Reads((study, cellqtl.map(**files, out=reads.folder / "run", permutations=100, threads=1)), reads.folder)
    assert set(reads.ase()["status"]) == {"tested"}
    reads.lead(0)[:2] = ["C", "T"]
    table = reads.ase()
    assert table["status"][0] == "lead_alleles_differ"
    assert set(zip(table["chrom"][1:], table["status"][1:], strict=True)) == {
        ("1", "tested"),
        ("2", "ambiguous_strand"),
    }


def test_declared_builds_must_agree(reads):
    reads.header = ["##reference=GRCh37"]
    (path := reads.folder / "genes.gtf").write_text(
        '#!genome-build GRCh38\n1\t.\tgene\t1\t90\t.\t+\t.\tgene_id "G0";\n'
    )
    with pytest.raises(InputError, match=r"GRCh38.*GRCh37"):
        reads.ase(genes=path)
