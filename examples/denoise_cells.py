# %% [markdown]
# One step of a denoising autoencoder. Click the lens above the last cell to see it fail as it would on a GPU.

# %% Set-up
import torch
import torch.nn.functional as F
from torch import nn

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

# %% Model and data
model = nn.Sequential(nn.Linear(64, 16), nn.GELU(), nn.Linear(16, 64)).to(device)
clean = torch.rand(32, 64, device=device)

# %% One step
noise = 0.1 * torch.randn(32, 64)
noisy = clean + noise
loss = F.mse_loss(model(noisy), clean)
print(f"loss {loss.item():.3f}")
