"""A mock Triton server: real grpcio and Triton's message classes, with a model that sleeps.

A request's parameters say what to do. The model "ft" answers as FasterTransformer does, with token
ids and no final flag.
"""

import asyncio
import struct
import sys

import grpc
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc import service_pb2_grpc


def response(request, text, final=None):
    reply = pb.ModelInferResponse(model_name=request.model_name, model_version="1", id=request.id)
    if final is not None:
        reply.parameters["triton_final_response"].bool_param = final
    if text is None:
        return reply
    reply.outputs.add(name="cum_log_probs", datatype="FP32", shape=[1])
    reply.raw_output_contents.append(struct.pack("<f", -1.5))
    if request.model_name == "ft":
        reply.outputs.add(name="output_ids", datatype="UINT32", shape=[1, 1, 512])
        reply.raw_output_contents.append(struct.pack("<512I", *range(512)))
    else:
        reply.outputs.add(name="text_output", datatype="BYTES", shape=[1])
        reply.raw_output_contents.append(struct.pack("<I", len(text)) + text.encode())
    return reply


async def generate(request, send):
    asked = request.parameters
    flags_end = request.model_name != "ft"
    if flags_end:
        await send(infer_response=response(request, "", False))
    await asyncio.sleep(asked["wait_ms"].int64_param / 1000)
    if asked["fault"].string_param == "error":
        await send(error_message="SECRET error", infer_response={"id": request.id})
        return
    for text in [f"first SECRET of {request.id};", "second", "third"]:
        await send(infer_response=response(request, text * 20, False if flags_end else None))
        await asyncio.sleep(0.01)
    if asked["triton_enable_empty_final_response"].bool_param:
        await send(infer_response=response(request, None, True))


class Triton(service_pb2_grpc.GRPCInferenceServiceServicer):
    async def ServerLive(self, request, context):
        return pb.ServerLiveResponse(live=True)

    async def ModelInfer(self, request, context):
        await asyncio.sleep(request.parameters["wait_ms"].int64_param / 1000)
        return response(request, "SECRET")

    async def ModelStreamInfer(self, requests, context):
        writing, tasks = asyncio.Lock(), []

        async def send(**fields):
            async with writing:
                await context.write(pb.ModelStreamInferResponse(**fields))

        if dict(context.invocation_metadata()).get("compress"):
            context.set_compression(grpc.Compression.Gzip)
        async for request in requests:
            if request.parameters["fault"].string_param == "status":
                await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "SECRET status")
            tasks.append(asyncio.create_task(generate(request, send)))
        await asyncio.gather(*tasks)


async def main():
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(Triton(), server)
    server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
    await server.start()
    await server.wait_for_termination()


asyncio.run(main())
