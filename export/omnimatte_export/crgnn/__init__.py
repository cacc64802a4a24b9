"""Training of CRGNN: Wang et al., "Video Matting via Consistency-Regularized Graph Neural Networks", ICCV 2021.

Section, equation and table numbers refer to that paper. Tensors are float32 (batch, channels, height, width) unless a
docstring says otherwise, and "encoded" refers to `imaging.encode_log`. `fine` and `context` are the network's inputs,
which `ObjectInputs.build_network_input` describes.
"""
