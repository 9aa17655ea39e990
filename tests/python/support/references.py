"""References in PyTorch for the examples' ops."""


def rms_norm(x, weight, eps):
    return x * (x * x).mean(-1, keepdim=True).add(eps).rsqrt() * weight
