"""A worker that behaves like a GPU with no model: steps run one after another, in known time."""

import dataclasses
import os
import subprocess
import time

import torch
from vllm.v1 import executor, outputs
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.executor.multiproc_executor import WorkerProc, set_process_title
from vllm.v1.worker import worker_base

from ttft_mock import iterations, log_truth, stalls, step_cost, store
from ttft_mock.connector import TRANSFER_S
from ttft_mock.cuda import Cuda
from ttft_mock.faults import Faults
from ttft_mock.runner import Collective, Runner
from ttft_mock.sequence import Sequence, extra_arguments

SAMPLES_IN_EXECUTE = not hasattr(worker_base.WorkerBase, "sample_tokens")  # as 0.10.2 does
# Releases before 0.21 use the first model runner, and when they are sync they must be given
# a step's output itself, not a promise of it.
HAS_FIRST_RUNNER = SAMPLES_IN_EXECUTE or not hasattr(executor.uniproc_executor, "AsyncOutputFuture")


def construct(cls, **values):
    """Builds a dataclass from those values that this vLLM release has fields for."""
    names = {field.name for field in dataclasses.fields(cls)}
    return cls(**{name: value for name, value in values.items() if name in names})


def runner_output(ids, tokens):
    return construct(
        outputs.ModelRunnerOutput,
        req_ids=ids,
        req_id_to_index={id_: index for index, id_ in enumerate(ids)},
        sampled_token_ids=tokens,
        logprobs=None,
        prompt_logprobs_dict={},
        pooler_output=[],
    )


class Step(outputs.AsyncModelRunnerOutput):
    def __init__(self, finish):
        self.finish = finish

    def get_output(self):
        return self.finish()

    def get_kv_connector_output(self):
        return None


class Worker(worker_base.WorkerBase):
    """Answers vLLM's start-up calls. Subclasses give run(), which returns a Step."""

    def attention_layer(self, cls):
        return construct(
            cls, block_size=16, num_kv_heads=1, head_size=64, dtype=torch.float16, use_mla=False
        )

    def get_kv_cache_spec(self):
        return {"layers.0.attn": self.attention_layer(kv.FullAttentionSpec)}

    def get_kv_cache_layer_configs(self):
        from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager

        layer = self.attention_layer(kv.AttentionSpec)
        return {"layers.0.attn": FullAttentionManager.layer_config(layer)}

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def determine_available_memory(self):
        return 1 << 26

    @property
    def is_pooling(self):
        return self.model_config.runner_type == "pooling"

    def get_supported_tasks(self):
        """As in vLLM's own runners, a model either pools or generates."""
        return ("embed",) if self.is_pooling else ("generate",)

    def add_lora(self, lora_request):
        return True

    def compile_or_warm_up_model(self):
        times = getattr(worker_base, "CompilationTimes", None)
        return times and times(0.0, 0.0)

    def nothing(self, *args, **kwargs):
        return None

    init_device = load_model = initialize_cache = initialize_from_config = nothing
    execute_dummy_batch = reset_encoder_cache = get_kv_connector_handshake_metadata = nothing

    def hand_over(self, step):
        is_awaited = HAS_FIRST_RUNNER and not self.scheduler_config.async_scheduling
        return step.get_output() if is_awaited else step

    def execute_model(self, scheduler_output):
        step = self.run(scheduler_output)
        if SAMPLES_IN_EXECUTE or self.is_pooling or not scheduler_output.total_num_scheduled_tokens:
            return self.hand_over(step)
        self.unsampled = step
        return None

    def sample_tokens(self, grammar_output):
        return self.hand_over(self.unsampled)


def computed_tokens(scheduler_output):
    cached = scheduler_output.scheduled_cached_reqs
    computed = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
    for new in scheduler_output.scheduled_new_reqs:
        computed[new.req_id] = new.num_computed_tokens
    return computed


def slow_down_grammars():
    """This reaches the scheduler only where the worker shares its process."""
    from vllm.v1.structured_output import StructuredOutputManager as Manager

    name = "_create_grammar" if hasattr(Manager, "_create_grammar") else "_async_create_grammar"
    create = getattr(Manager, name)
    is_static = isinstance(vars(Manager)[name], staticmethod)  # older releases have a method

    def slowly(*args):
        request = args[0 if is_static else 1]
        time.sleep(extra_arguments(request.sampling_params).get("grammar_s", 0))
        return create(*args)

    setattr(Manager, name, staticmethod(slowly) if is_static else slowly)


class SleepingWorker(Worker):
    def init_device(self):
        slow_down_grammars()
        iterations.time_steps(self)
        self.transfers = {}  # when each KV cache was asked for
        self.sequences, self.last_ids, self.faults = {}, [], Faults(self.lora_config)
        self.busy_until, self.last_step = 0.0, None
        self.runner = self.start_gpu() if os.environ.get("MOCK_GPU") else None
        if SAMPLES_IN_EXECUTE:  # that release asks process groups, which we lack, for its title
            WorkerProc.setup_proc_title_and_log_prefix = lambda *_, **__: set_process_title(
                "Worker"
            )

    @property
    def dp_rank(self):
        config = self.parallel_config
        return getattr(config, "data_parallel_index", config.data_parallel_rank)

    def start_gpu(self):
        size = self.parallel_config.tensor_parallel_size
        collective = Collective(self.dp_rank, self.rank, size) if size > 1 else None
        style, drafts = "v1" if HAS_FIRST_RUNNER else "v2", bool(self.speculative_config)
        return Runner(Cuda(), style, collective=collective, has_draft_model=drafts)

    def follow_transfers(self, scheduler_output):
        now = time.monotonic()
        for id_ in getattr(scheduler_output.kv_connector_metadata, "ids", []):
            self.transfers[id_] = now
        done = {id_ for id_, start in self.transfers.items() if start + TRANSFER_S <= now}
        for id_ in done:
            start = self.transfers.pop(id_)
            if self.rank == 0:
                log_truth(fetched=id_, fetch_start=start, fetch_end=now)
        if (sent := self.faults.unpin()) or done:
            return outputs.KVConnectorOutput(finished_sending=sent, finished_recving=done)
        return None

    def advance(self, scheduler_output):
        """Gives the step's batch as it is logged, and its output."""
        computed, batch, tokens = computed_tokens(scheduler_output), [], []
        for id_, count in scheduler_output.num_scheduled_tokens.items():
            drafts = len(scheduler_output.scheduled_spec_decode_tokens.get(id_, ()))
            entry, samples = self.sequences[id_].step(computed[id_], count, drafts)
            batch.append({"id": id_, **entry})
            tokens.append(samples)
        self.last_ids = [member["id"] for member in batch]
        output = runner_output(self.last_ids, tokens)
        if self.is_pooling:
            size = self.model_config.get_hidden_size()
            output.pooler_output = [torch.ones(size) if m["sampled"] else None for m in batch]
        return batch, output

    def take_draft_token_ids(self):
        count = self.speculative_config.num_speculative_tokens
        drafts = [self.sequences[id_].draft(count) for id_ in self.last_ids]
        return outputs.DraftTokenIds(self.last_ids, drafts)

    def run(self, scheduler_output):
        store.serve(getattr(scheduler_output.kv_connector_metadata, "fetches", ()))
        extra_s = self.faults.launch(scheduler_output)
        start, faults = max(time.monotonic(), self.busy_until), {}
        total = scheduler_output.total_num_scheduled_tokens
        for id_ in scheduler_output.finished_req_ids:
            self.sequences.pop(id_, None)
        for new in scheduler_output.scheduled_new_reqs:
            self.sequences[new.req_id] = Sequence(new)
            faults |= extra_arguments(new.sampling_params)
        if "compiler" in faults:
            subprocess.run([faults["compiler"], "0.4"], check=True)
        if "worker_stall" in faults:
            getattr(stalls, faults["worker_stall"])()
        batch, output = self.advance(scheduler_output)
        duration = step_cost.seconds(batch) + extra_s
        on_gpu = self.runner and total
        stall_s = faults.get("stall_s", 0)
        due = self.runner.launch(batch, duration, stall_s) if on_gpu else start + duration
        self.busy_until = due
        output.kv_connector_output = self.follow_transfers(scheduler_output)

        def finish():
            self.log_last_step()
            time.sleep(max(0.0, due - time.monotonic()))
            self.last_step = {"start": start, "end": time.monotonic(), "batch": batch}
            return output

        return Step(finish)

    def log_last_step(self):
        """Logging a step at its end would delay its output. A clean-up step always follows."""
        if self.last_step and self.rank == 0:
            log_truth(**self.last_step, dp_rank=self.dp_rank)
