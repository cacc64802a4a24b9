"""Fitting a network to one shot, by the method of Omnimatte (Lu et al., CVPR 2021) and its supplement.

`command` parses the options and `job` runs the steps: `preparation` loads the shot, `training` minimises `objective`
on `batches`, `validation` selects the layers that a split may use, and the network is exported to ONNX. Colours are
network colours, as in `omnimatte.fitted.features`.
"""
