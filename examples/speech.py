from torch import nn


class Recogniser(nn.Module):
    def __init__(self, n_mels, n_letters):
        super().__init__()
        self.encoder = nn.Conv1d(n_mels, n_letters, kernel_size=1)
        self.ctc = nn.CTCLoss()

    def forward(self, mels, letters, frame_counts, letter_counts):
        log_probs = self.encoder(mels).permute(2, 0, 1).log_softmax(-1)
        return self.ctc(log_probs, letters, frame_counts, letter_counts)


def half_precision_surprise(probs):
    stored = probs.clamp(min=1e-8).half()
    return -stored.log()
