"""Changes to a program that must not change what numlint finds in it."""
