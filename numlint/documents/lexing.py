"""Just enough of Python's lexical grammar to tell code from strings and comments.

`tokenize` would stop at IPython's magics and at syntax newer than the running Python.
"""

from __future__ import annotations

import re

TOKEN = re.compile(
    r"""
      (?P<string>
          \"{3} (?: [^"\\] | \\. | "(?!"") )*+ \"{3}
        | '{3} (?: [^'\\] | \\. | '(?!'') )*+ '{3}
        | " (?: [^"\\\n] | \\. )*+ "
        | ' (?: [^'\\\n] | \\. )*+ '
      )
    | (?P<comment> \# [^\n]* )
    | (?P<opening> [(\[{] )
    | (?P<closing> [)\]}] )
    | (?P<continuation> \\\n )
    | (?P<newline> \n )
    """,
    re.VERBOSE | re.DOTALL,
)
