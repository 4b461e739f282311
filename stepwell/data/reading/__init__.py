"""From a table's files, as people save them, to chunks of cells."""
