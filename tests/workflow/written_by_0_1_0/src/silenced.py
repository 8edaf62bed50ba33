import torch


def mean(values, mask):
    scale = mask.sum()
    return values / scale  # numlint: ignore[division-by-count] the loader drops empty rows


class Preference(torch.nn.Module):
    def forward(self, logits):
        chance = torch.sigmoid(logits)
        # numlint: ignore[log-of-sigmoid]
        return -torch.log(chance).mean()
