"""The same as in configure.ac: the package refuses any other version of the library."""

VERSION = "0.2.0"
