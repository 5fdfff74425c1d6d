import torch

from util.adam import Adam


def test_it_steps_and_resumes_as_torch_does():
    def trained(build):
        weight = torch.linspace(-1, 1, 7).requires_grad_()
        stored = None
        for _ in range(5):
            optimizer = build([{"params": [weight], "weight_decay": 0.1}], 0.05)
            if stored:
                optimizer.load_state_dict(stored)
            optimizer.zero_grad()
            (weight - 2).pow(4).sum().backward()
            optimizer.step()
            stored = optimizer.state_dict()
        return weight

    torch.testing.assert_close(trained(Adam), trained(torch.optim.AdamW))
