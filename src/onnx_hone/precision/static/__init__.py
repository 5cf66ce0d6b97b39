"""`--precision int8` and `w8a16`: Q and DQ nodes around each operator, with ranges from samples."""
