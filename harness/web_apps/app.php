<?php
// The test app for PHP: see app.py.
$path = $_SERVER["REQUEST_URI"];
$pid = getmypid();
if ($path == "/hold") {
    touch("holding.$pid");
    while (!file_exists("release")) usleep(20000);
} else {
    // A signal cuts a sleep short.
    $until = microtime(true) + (str_starts_with($path, "/sleep/") ? (float) substr($path, 7) : 0.002);
    while (microtime(true) < $until) usleep(1000);
}
echo "$pid\n";
