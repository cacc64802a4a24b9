"""Promptable video segmentation with SAM 2.1: from clicks, boxes and single masks to a rough mask on every frame.

`selection.py` runs the job. It groups the prompts by object and frame (`prompts.py`), segments each prompted frame
(`key_masks.py`), tracks the masks through the shot (`tracking.py`) and stores them (`mask_directory.py`).
"""
