import torch


def mean(values, mask):
    scale = mask.sum()
    return values / scale
