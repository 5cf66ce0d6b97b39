"""`--precision int4`: weights alone, with a scale for each block of terms."""
