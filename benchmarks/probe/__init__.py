"""Small random models of one operator each, with which the description of the HTP is held against its compiler."""
