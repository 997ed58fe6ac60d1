/* Hoare's quickselect. */
#include "model/select.h"

#include <math.h>

double select_share(struct buffer *values, double share)
{
	double *value = (double *)values->data;
	long count = (long)ITEM_COUNT(double, values), low = 0, high = count - 1;
	/* The product can be a hair above a whole number. */
	long wanted = MAX((long)ceil(share * (double)count - 1e-9), 1) - 1;

	while (low < high) {
		double pivot = value[low + (high - low) / 2];
		long left = low, right = high;

		while (left <= right) {
			while (value[left] < pivot)
				left++;
			while (value[right] > pivot)
				right--;
			if (left > right)
				break;

			double swapped = value[left];

			value[left++] = value[right];
			value[right--] = swapped;
		}
		low = wanted > right ? left : low;
		high = wanted < left ? right : high;
	}
	return count ? value[wanted] : NAN;
}
