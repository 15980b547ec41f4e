using System;

namespace Tidings
{
    /// <summary>A client's limits, each with what happens past it.</summary>
    public sealed class ClientOptions
    {
        /// <summary>For tools and servers: the player is not shown as online, and nothing is followed unasked.</summary>
        public bool Bare { get; set; }

        /// <summary>Shown to friends, such as "phone".</summary>
        public string Device { get; set; }

        /// <summary>The ceiling of the first delay before reconnecting. It doubles with each failure.</summary>
        public TimeSpan FirstBackoff { get; set; } = TimeSpan.FromSeconds(0.5);

        /// <summary>The ceiling doubles no further than this.</summary>
        public TimeSpan LongestBackoff { get; set; } = TimeSpan.FromSeconds(15);

        /// <summary>For a token, and for the server to admit the client. Past it, another attempt follows.</summary>
        public TimeSpan ConnectTimeout { get; set; } = TimeSpan.FromSeconds(30);

        /// <summary>A call, the wait for a connection included. Past it, the call fails.</summary>
        public TimeSpan CallTimeout { get; set; } = TimeSpan.FromSeconds(30);

        /// <summary>Calls under way. Past it, a new one is refused.</summary>
        public int Calls { get; set; } = 1024;

        /// <summary>One call as sent. Past it, the call is refused; the server would close the connection.</summary>
        public int PostBytes { get; set; } = 4 << 20;

        /// <summary>One frame from the server. Past it, the connection is dropped.</summary>
        public int FrameBytes { get; set; } = 256 << 20;
    }
}
