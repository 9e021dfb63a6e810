// A stand-in for a UVC webcam, for LD_PRELOAD. It turns the plain file $WEBCAM into a V4L2 device.
//
// It offers YUYV and MJPEG at 640x480 and 320x240. Its buffers are the file's contents. It is unplugged while the file
// is missing, and hangs while the file $WEBCAM.hang exists. A buffer that is given back after the stream has been
// turned off, which FFmpeg does from freed memory, creates the file $WEBCAM.freed.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define BUFFERS 16
#define BUFFER_SIZE (640 * 480 * 2)

static struct v4l2_pix_format format = {640, 480, V4L2_PIX_FMT_YUYV, V4L2_FIELD_NONE};
static int queue[BUFFERS], queued, is_off;

static const char *named(const char *suffix) {
    static char path[4096];
    snprintf(path, sizeof path, "%s%s", getenv("WEBCAM"), suffix);
    return path;
}

static int fail(int number) {
    errno = number;
    return -1;
}

static int take_frame(struct v4l2_buffer *buffer) {
    do usleep(20000);
    while (access(named(".hang"), F_OK) == 0);
    if (access(named(""), F_OK) != 0) return fail(ENODEV);
    buffer->index = queue[0];
    memmove(queue, queue + 1, --queued * sizeof *queue);
    buffer->bytesused = format.width * format.height * 2;
    gettimeofday(&buffer->timestamp, NULL);
    return 0;
}

int ioctl(int descriptor, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (_IOC_TYPE(request) != 'V')
        return ((int (*)(int, unsigned long, void *))dlsym(RTLD_NEXT, "ioctl"))(descriptor, request, argument);

    struct v4l2_buffer *buffer = argument;
    struct v4l2_pix_format *asked = &((struct v4l2_format *)argument)->fmt.pix;
    switch ((unsigned)request) {
    case (unsigned)VIDIOC_QUERYCAP:
        ((struct v4l2_capability *)argument)->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
        return 0;
    case (unsigned)VIDIOC_G_INPUT:
        *(int *)argument = 0;
        return 0;
    case (unsigned)VIDIOC_ENUMINPUT:
    case (unsigned)VIDIOC_STREAMON:
        return 0;
    case (unsigned)VIDIOC_STREAMOFF:
        is_off = 1;
        return 0;
    case (unsigned)VIDIOC_S_FMT:  // like a real driver, it gives the nearest that it has
        format.pixelformat = asked->pixelformat == V4L2_PIX_FMT_MJPEG ? V4L2_PIX_FMT_MJPEG : V4L2_PIX_FMT_YUYV;
        format.width = asked->width > 320 ? 640 : 320;
        format.height = format.width * 3 / 4;
        // fall through
    case (unsigned)VIDIOC_G_FMT:
        *asked = format;
        return 0;
    case (unsigned)VIDIOC_G_PARM:
        ((struct v4l2_streamparm *)argument)->parm.capture.timeperframe = (struct v4l2_fract){1, 30};
        return 0;
    case (unsigned)VIDIOC_REQBUFS:
        ((struct v4l2_requestbuffers *)argument)->count = BUFFERS;
        queued = is_off = 0;
        return 0;
    case (unsigned)VIDIOC_QUERYBUF:
        buffer->length = BUFFER_SIZE;
        buffer->m.offset = 0;
        return 0;
    case (unsigned)VIDIOC_QBUF:
        if (is_off) {
            close(creat(named(".freed"), 0600));
            return fail(EBADF);
        }
        queue[queued++] = buffer->index;
        return 0;
    case (unsigned)VIDIOC_DQBUF:
        return take_frame(buffer);
    }
    return fail(ENOTTY);
}
