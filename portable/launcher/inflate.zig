//! Lends the launcher the decompressor and checksum of Zig's standard library.

const std = @import("std");

export fn inflate_checked(from: [*]const u8, from_size: usize, to: [*]u8, size: usize, crc: u32) bool {
    var input: std.Io.Reader = .fixed(from[0..from_size]);
    var window: [std.compress.flate.max_window_len]u8 = undefined;
    var stream: std.compress.flate.Decompress = .init(&input, .raw, &window);
    stream.reader.readSliceAll(to[0..size]) catch return false;
    return std.hash.Crc32.hash(to[0..size]) == crc;
}

pub const _start = {}; // libc starts the program, and main is in launcher.c
