"""Races each compute op against TensorFlow. `make bench-ops` runs it.

record.py notes the calls that the op tests make. choose.py turns them into cases, which growth.py
brings to size. racer.py runs the cases on one engine, and standings.py reports the results.
"""
