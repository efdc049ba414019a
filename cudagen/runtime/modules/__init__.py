"""Modules, their builds and overloads. It imports the protocol of `backends`."""
