import torch


def mean(values, mask):
    scale = mask.sum()
    return values / scale


class Preference(torch.nn.Module):
    def forward(self, logits):
        chance = torch.sigmoid(logits)
        return -torch.log(chance).mean()
