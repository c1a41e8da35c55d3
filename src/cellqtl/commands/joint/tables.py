"""What `joint` writes and returns. Its tables are declared in `results`, since `run` writes them too."""

from cellqtl.followup.outcome import FollowUp, FrameOf
from cellqtl.results.joint_tables import CELL_TYPE_PAIRS, JOINT, JOINT_TABLES, SHARING
from cellqtl.results.record import JointSummary, Record

TABLES = JOINT_TABLES


class JointRecord(Record, JointSummary):
    """`joint.json`."""


class Joint(FollowUp[JointRecord]):
    """The outcome of `joint`."""

    genes = FrameOf(JOINT)
    """A row per gene that was tested in some cell type."""
    sharing = FrameOf(SHARING)
    """A row per such gene and cell type."""
    cell_type_pairs = FrameOf(CELL_TYPE_PAIRS)
    """A row per pair of cell types."""
