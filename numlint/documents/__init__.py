"""Files as people save them: encodings, line ends, notebooks, and writing them back."""
