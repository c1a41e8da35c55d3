"""The zero-inflated negative binomial model of single cells."""
