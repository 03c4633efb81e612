"""Files that ship with the program, installed in `octviewer/resources`."""
