/* Delta encoding of GPU launches and activities. */
#include "capture/gpu_work.h"

void work_pack(struct buffer *batch, struct work_base *base, const struct gpu_work *work)
{
	put_varint(batch, work->kind);
	put_signed(batch, (int32_t)(work->correlation - base->correlation));
	base->correlation = work->correlation;
	if (work_is_launch(work)) {
		put_signed(batch, (int32_t)(work->thread - base->thread));
		put_signed(batch, work->start_ns - base->launch_ns);
		base->thread = work->thread;
		base->launch_ns = work->start_ns;
		return;
	}
	put_varint(batch, work->device);
	put_varint(batch, work->stream);
	put_varint(batch, work->name);
	put_varint(batch, work->amount);
	put_signed(batch, work->start_ns - base->device_ns);
	put_signed(batch, work->end_ns - work->start_ns);
	base->device_ns = work->end_ns;
}

bool work_unpack(struct reader *from, struct work_base *base, struct gpu_work *work)
{
	if (from->at == from->end)
		return false;
	*work = (struct gpu_work){ .kind = get_varint(from) };
	work->correlation = base->correlation += get_signed(from);
	from->bad |= !work->kind || work->kind >= WORK_KINDS;
	if (work_is_launch(work)) {
		work->thread = base->thread += get_signed(from);
		work->start_ns = base->launch_ns += get_signed(from);
		return !from->bad;
	}
	work->device = get_varint(from);
	work->stream = get_varint(from);
	work->name = get_varint(from);
	work->amount = get_varint(from);
	work->start_ns = base->device_ns + get_signed(from);
	work->end_ns = base->device_ns = work->start_ns + get_signed(from);
	return !from->bad;
}
