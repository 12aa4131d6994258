"""Everyday PyTorch programs, which know nothing of streampool. Each returns its results."""

import tempfile

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

MIB = 1 << 20
WORDS = 8000

# ---- Hugging Face ----


def _llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
    return LlamaForCausalLM(
        LlamaConfig(vocab_size=WORDS, num_hidden_layers=2, pad_token_id=0, **sizes)
    )


def _train(**arguments):
    from transformers import Trainer, TrainingArguments

    def collate(texts):
        batch = nn.utils.rnn.pad_sequence([text["input_ids"] for text in texts], batch_first=True)
        return {"input_ids": batch, "labels": batch}

    lengths = torch.randint(16, 512, (256,)).tolist()
    texts = [{"input_ids": torch.randint(1, WORDS, (length,))} for length in lengths]
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True}
        settings = TrainingArguments(folder, bf16=True, **quiet, **arguments)
        trainer = Trainer(_llama(), settings, collate, texts)
        return trainer, trainer.train()


def _generate(model, prompts, length, **options):
    tokens = torch.randint(1, WORDS, (prompts, length)).cuda()
    options |= {"attention_mask": tokens > 0, "max_new_tokens": 16, "do_sample": False}
    return model.generate(tokens, **options)[:, length:].flatten().tolist()


def trainer_with_memory_metrics():
    _, outcome = _train(max_steps=8, skip_memory_metrics=False)
    assert outcome.metrics["train_mem_gpu_alloc_delta"] > 0
    return [outcome.training_loss]


def trainer_finding_its_batch_size():
    """The size that it finds depends on how tightly an allocator packs."""
    torch.cuda.set_per_process_memory_fraction(1024 * MIB / torch.cuda.mem_get_info()[1])
    trainer, outcome = _train(
        max_steps=2, auto_find_batch_size=True, per_device_train_batch_size=32
    )
    assert 8 <= trainer._train_batch_size < 32
    return [round(outcome.training_loss)]


def from_pretrained():
    from transformers import AutoModelForCausalLM

    with tempfile.TemporaryDirectory() as folder:
        _llama().save_pretrained(folder)
        models = [
            AutoModelForCausalLM.from_pretrained(folder, device_map=place)
            for place in ("cuda", "auto")
        ]
    assert all(model.device.type == "cuda" for model in models)
    return [token for model in models for token in _generate(model, 4, 30)]


def generate_with_a_static_cache():
    from torch._dynamo.utils import counters

    tokens = _generate(_llama().cuda().eval(), 2, 20, cache_implementation="static")
    assert counters["stats"]["unique_graphs"]
    return [*tokens, _has_graph_memory()]


# ---- Lightning ----


def lightning_with_its_device_monitor():
    import lightning
    from lightning.fabric.plugins.environments import LightningEnvironment
    from lightning.pytorch.callbacks import DeviceStatsMonitor
    from lightning.pytorch.loggers import CSVLogger

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1))

        def training_step(self, batch):
            self.loss = functional.mse_loss(self.layers(batch[0]), batch[1])
            return self.loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    class Logger(CSVLogger):
        def log_metrics(self, metrics, step=None):
            logged.update(metrics)

    model, logged = Regression(), {}
    with tempfile.TemporaryDirectory() as folder:
        lightning.Trainer(
            accelerator="gpu",
            devices=1,
            max_epochs=1,
            precision="16-mixed",
            log_every_n_steps=1,
            logger=Logger(folder),
            callbacks=[DeviceStatsMonitor()],
            plugins=[LightningEnvironment()],
            enable_checkpointing=False,
            enable_progress_bar=False,
        ).fit(model, DataLoader(TensorDataset(torch.randn(256, 64), torch.randn(256, 1)), 32))
    assert logged["DeviceStatsMonitor.on_train_batch_end/allocated_bytes.all.current"] > 0
    return [model.loss.item(), len(logged)]


# ---- PyTorch alone ----


def _has_graph_memory():
    return any(any(segment["segment_pool_id"]) for segment in torch.cuda.memory_snapshot())


def compile_with_graphs():
    """Taking the other branch makes PyTorch restore the layout of the graphs' memory."""
    first = torch.compile(lambda x: (x.sin() * 2).softmax(-1), mode="reduce-overhead")
    branches = [torch.compile(each, mode="reduce-overhead") for each in (torch.cos, torch.exp)]
    source, results = torch.randn(512, 3000).cuda(), []
    for turn in range(10):
        torch.compiler.cudagraph_mark_step_begin()
        results.append(branches[turn // 4 % 2](first(source)).sum().item())
    assert _has_graph_memory()
    return results


def convolutions_with_benchmark_and_pinned_batches():
    torch.backends.cudnn.benchmark = True
    layers = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten()).cuda()
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler()
    data = TensorDataset(torch.randn(128, 3, 64, 64), torch.randint(0, 32, (128,)))
    for batch in DataLoader(
        data, 32, pin_memory=True, num_workers=1, multiprocessing_context="fork"
    ):
        images, labels = (each.cuda(non_blocking=True) for each in batch)
        with torch.autocast("cuda"):
            loss = functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return [loss.item()]


def distributed_data_parallel():
    from torch import distributed

    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    layers = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 1)).cuda()
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(5):
        loss = model(torch.randn(64, 512).cuda()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    distributed.all_reduce(loss.detach())
    distributed.destroy_process_group()
    return [loss.item()]


def graph_of_48_layers():
    layers = (each for _ in range(48) for each in (nn.Linear(1024, 1024), nn.GELU()))
    model, source = nn.Sequential(*layers).cuda(), torch.randn(4096, 1024).cuda()
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.no_grad():
        with torch.cuda.stream(side):
            model(source)
        with torch.cuda.graph(graph):
            result = model(source)
    graph.replay()
    return [result.sum().item()]
