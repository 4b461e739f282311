"""Reading a table's files, however untidy, as chunks of cells."""
