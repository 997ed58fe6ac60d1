"""One of two ranks of real torch.distributed. The second waits for the first, on gloo and TCPStore.

They begin at a line of the second's input, and end at another.
"""

import datetime
import sys
import time

import torch
import torch.distributed as dist

DELAY_S = 0.1


def be_late(rank):
    time.sleep(0 if rank else DELAY_S)


def main(rank, master):
    store = dist.TCPStore(master, 15000, 2, not rank, datetime.timedelta(seconds=120))
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    tensor = torch.ones(4)
    if rank:
        print("ready", flush=True)
        sys.stdin.readline()
    for key in "abc":
        be_late(rank)
        dist.all_reduce(tensor)
        be_late(rank)
        dist.recv(tensor, 0) if rank else dist.send(tensor, 1)
        be_late(rank)
        store.get(key) if rank else store.set(key, "value")
    dist.barrier()
    if rank:
        print("done", flush=True)
        sys.stdin.readline()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
