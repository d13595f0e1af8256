"""A reader for each format that `longtalk import` takes.

A reader of whole conversations gets one record, and a reader of lines gets all of a file's other records.
Each fills a `Builder` and yields its events as they come.
"""
