"""Detection of the header, the data rows and the total rows in a grid."""
