"""Conversion of raw tables, images and targets to the arrays that a model trains on."""
