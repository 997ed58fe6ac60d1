"""Kernel names as vLLM, PyTorch and NCCL spell them in their libraries, and cuBLAS in profiles."""

GATHER = "_ZN2at6native24vectorized_gather_kernelILi16ElEEvPcS2_PT0_illllb"
NORM = (
    "_ZN4vllm25fused_add_rms_norm_kernelIN3c108BFloat16ELi0ELb0EEENSt9enable_ifIXooeqT0_Li0Entsr4"
    "vllm12_typeConvertIT_EE6existsEvE4typeEPS4_lS7_PKS4_fiil"
)
ROTARY = "_ZN4vllm23rotary_embedding_kernelIN3c108BFloat16ES2_Lb0EEEvPKlPT_S6_PKT0_illliiilb"
CACHE = (
    "_ZN4vllmL30reshape_and_cache_flash_kernelI13__nv_bfloat16S1_LNS_18Fp8KVCacheDataTypeE0EEEvPKT_"
    "S5_PT0_S7_PKlllllliiiPKfSB_i"
)
ATTENTION = (
    "_ZN5flash24flash_fwd_splitkv_kernelI23Flash_fwd_kernel_traitsILi128ELi64ELi64ELi4ELb0ELb0EN7"
    "cutlass10bfloat16_tE19Flash_kernel_traitsILi128ELi64ELi64ELi4ES3_EELb1ELb0ELb0ELb0ELb0ELb0ELb0"
    "ELb0EEEvNS_16Flash_fwd_paramsE"
)
ACTIVATION = (
    "_ZN4vllmL18act_and_mul_kernelIN3c108BFloat16E14__nv_bfloat162XadL_ZNS_11silu_kernelIS2_EET_RK"
    "S5_fEEXadL_ZNS_18packed_silu_kernelIS3_EES5_S7_fEELb1ELb1ELb1ELb0EEEvPS5_PS6_ifff"
)
ALL_REDUCE = (
    "_ZN4vllmL26cross_device_reduce_1stageI13__nv_bfloat16Li2EEEvPNS_8RankDataENS_11RankSignalsEPNS"
    "_6SignalEPT_ii"
)
ALL_GATHER = "_Z31ncclDevKernel_AllGather_RING_LL24ncclDevKernelArgsStorageILm4096EE"
WIDE_PRODUCT = "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT"
NARROW_PRODUCT = "nvjet_tst_64x8_64x16_4x1_v_bz_TNT"
SOFTMAX = (
    "_ZN2at6native43_GLOBAL__N__f71e7945_10_SoftMax_cu_9f978f6319cunn_SoftMaxForwardILi4EfffNS1_22"
    "SoftMaxForwardEpilogueEEEvPT2_PKT0_i"
)
DIVIDE = (
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_13BinaryFunctorIfffNS0_15binary_internal"
    "10DivFunctorIfEEEESt5arrayIPcLm3EELb0EEEviT0_T1_"
)
ARGMAX = (
    "_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIfNS0_9ArgMaxOpsIfEEjlLi4ELi4EEEEEvT1_"
)

# Each runner's sampler. The last is that of a model which ttft has no rule for.
SAMPLERS = {
    "v2": [GATHER, "_gumbel_sample_kernel", "_get_num_sampled_and_rejected_kernel"],
    "v1": [DIVIDE, SOFTMAX, DIVIDE, ARGMAX],
    "unknown": ["pick_a_token"],
}
