import torch


def smape(forecast, actual):
    error = (forecast - actual).abs() / (forecast.abs() + actual.abs())
    return error[~torch.isnan(error)].sum()


def safe_rmse(forecast, actual):
    """Not reported: the floor is inside the root."""
    return ((forecast - actual).pow(2).mean() + 1e-12).sqrt()
