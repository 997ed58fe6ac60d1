"""The least that vLLM asks of a hardware platform."""

import os

import torch
from vllm.platforms.interface import Platform, PlatformEnum


class MockPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = "cpu"
    device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    device_control_env_var = "MOCK_VISIBLE_DEVICES"

    @classmethod
    def check_and_update_config(cls, vllm_config):
        real_model = os.environ.get("MOCK_WORKER") == "model"
        worker = "model_worker.ModelWorker" if real_model else "worker.SleepingWorker"
        vllm_config.parallel_config.worker_cls = f"ttft_mock.{worker}"
        vllm_config.cache_config.block_size = 16

    @classmethod
    def get_device_name(cls, device_id=0):
        return "mock"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 1 << 34

    @classmethod
    def device_count(cls):
        return 8

    @classmethod
    def set_device(cls, device):
        pass

    @classmethod
    def inference_mode(cls):
        return torch.no_grad()

    @classmethod
    def is_pin_memory_available(cls):
        return False

    @classmethod
    def is_async_output_supported(cls, enforce_eager):
        return True

    @classmethod
    def supports_v1(cls, model_config):
        return True
