"""Borrowing across cell types, for docs/evidence/sharing.md."""
