"""The yardstick: FedAvg with Opacus, written the way Opacus's tutorials do it."""

import copy
import warnings
from collections.abc import Callable

import torch
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from fbhelpers.data.federation import TRAIN, Federation
from fbhelpers.training.modules import build_module
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.simulation import basis_for


def plain_round(federation: Federation, recipe: Recipe, mode: str = "hooks") -> Callable[[], None]:
    """A function that trains one round. Models, optimisers and loaders are made once. `mode` may be "ghost"."""
    warnings.simplefilter("ignore")
    server = build_module(recipe, federation.table, seed=0)
    shards = [federation.rows(TRAIN, at) for at in range(len(federation.clients))]
    shards = [rows for rows in shards if len(rows.targets)]
    shares = torch.tensor([float(len(rows.targets)) for rows in shards])
    basis = basis_for(recipe, federation)
    clients = []
    for rows in shards:
        module = copy.deepcopy(server)
        data = TensorDataset(torch.from_numpy(basis(rows.features)), torch.from_numpy(rows.targets))
        criterion = nn.CrossEntropyLoss()
        module, optimizer, *rest, loader = PrivacyEngine().make_private(
            module=module,
            optimizer=torch.optim.SGD(module.parameters(), recipe.learning_rate),
            data_loader=DataLoader(data, batch_size=recipe.batch_size or len(data)),
            noise_multiplier=1.0,
            max_grad_norm=recipe.clip,
            criterion=criterion,
            grad_sample_mode=mode,
        )
        clients.append((module, optimizer, rest[0] if rest else criterion, loader))

    def one_round() -> None:
        start = nn.utils.parameters_to_vector(server.parameters()).detach()
        models = []
        for module, optimizer, criterion, loader in clients:
            nn.utils.vector_to_parameters(start.clone(), module.parameters())
            for features, classes in loader:
                optimizer.zero_grad()
                criterion(module(features), classes).backward()
                optimizer.step()
            models.append(nn.utils.parameters_to_vector(module.parameters()).detach())
        nn.utils.vector_to_parameters(shares @ torch.stack(models) / shares.sum(), server.parameters())

    return one_round
