"""Getting data: downloads, a look at what was found, and data sets built from one's own log."""
