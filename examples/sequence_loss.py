import torch


def masked_nll(logits, labels, mask):
    per_token = -logits.log_softmax(-1).gather(-1, labels[..., None]).squeeze(-1)
    count = mask.sum()
    return (per_token * mask).sum() / count


def preference_loss(chosen, rejected):
    agreement = torch.sigmoid(chosen - rejected)
    return -torch.log(agreement).mean()
