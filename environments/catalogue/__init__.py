"""Everything about recommending one item at a time from a list. A data set adds a reader and defaults.

Items are called videos here, as in KuaiRec and in saved runs, whatever the catalogue holds.
"""
