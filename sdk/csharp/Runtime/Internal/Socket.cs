using System;
using System.Collections.Concurrent;
using System.IO;
using System.Net.WebSockets;
using System.Text;
using System.Threading;
using System.Threading.Tasks;

namespace Tidings
{
    /// <summary>One attempt at a connection. No member blocks.</summary>
    interface ISocket : IDisposable
    {
        int FramesWaiting { get; }

        /// <summary>False until it is open, and while much is still to be sent.</summary>
        bool HasRoom { get; }

        /// <summary>Why it ended. Set only once every frame has been received, since the last may tell more.</summary>
        TidingsException Failure { get; }

        Json Receive();

        void Send(string frame);

        /// <summary>Whether any bytes came since the last call.</summary>
        bool TakeHeard();
    }

    /// <summary>The only code that runs off the game's thread: it moves bytes, and parses them.</summary>
    sealed class Socket : ISocket
    {
        // In each direction. Past it, reading or sending waits; the server skips a slow reader ahead.
        const int QueueBytes = 4 << 20;

        readonly ClientWebSocket webSocket = new ClientWebSocket();
        readonly CancellationTokenSource stop = new CancellationTokenSource();
        readonly ConcurrentQueue<Tuple<Json, int>> inbox = new ConcurrentQueue<Tuple<Json, int>>();
        readonly ConcurrentQueue<byte[]> outbox = new ConcurrentQueue<byte[]>();
        readonly SemaphoreSlim inboxHasRoom = new SemaphoreSlim(0), toSend = new SemaphoreSlim(0);
        int inboxBytes, outboxBytes, heard;
        volatile bool isOpen;
        volatile TidingsException failure;

        Socket(Uri address, int frameBytes)
        {
            Task.Run(() => Run(address, frameBytes));
        }

        public int FramesWaiting => inbox.Count;
        public bool HasRoom => isOpen && Volatile.Read(ref outboxBytes) < QueueBytes;
        public TidingsException Failure => failure != null && inbox.IsEmpty ? failure : null;

        public static Uri Address(string url)
        {
            if (!Uri.TryCreate(url, UriKind.Absolute, out Uri uri) || (uri.Scheme != "ws" && uri.Scheme != "wss") || uri.UserInfo != "")
            {
                throw new ArgumentException("must look like ws://HOST:PORT or wss://HOST:PORT", nameof(url));
            }
            return uri.AbsolutePath == "/" ? new Uri(uri, "/v1/ws") : uri;
        }

        public static Func<ClientOptions, ISocket> Dialler(Uri address) => options => new Socket(address, options.FrameBytes);

        public Json Receive()
        {
            if (!inbox.TryDequeue(out Tuple<Json, int> frame)) return null;
            int left = Interlocked.Add(ref inboxBytes, -frame.Item2);
            if (left <= QueueBytes && left + frame.Item2 > QueueBytes) inboxHasRoom.Release();
            return frame.Item1;
        }

        public void Send(string frame)
        {
            byte[] bytes = Encoding.UTF8.GetBytes(frame);
            Interlocked.Add(ref outboxBytes, bytes.Length);
            outbox.Enqueue(bytes);
            toSend.Release();
        }

        public bool TakeHeard() => Interlocked.Exchange(ref heard, 0) == 1;

        public void Dispose() => stop.Cancel();

        async Task Run(Uri address, int frameBytes)
        {
            Task sending = Task.CompletedTask;
            try
            {
                await webSocket.ConnectAsync(address, stop.Token).ConfigureAwait(false);
                isOpen = true;
                sending = SendAll();
                await ReceiveAll(frameBytes).ConfigureAwait(false);
            }
            catch (Exception error)
            {
                string what = isOpen ? "the connection ended: " : "cannot connect to " + address.Authority + ": ";
                isOpen = false;
                failure = TidingsException.Unavailable(what + error.GetBaseException().Message);
            }
            stop.Cancel();
            webSocket.Dispose();
            await sending.ConfigureAwait(false);
        }

        async Task SendAll()
        {
            try
            {
                while (true)
                {
                    await toSend.WaitAsync(stop.Token).ConfigureAwait(false);
                    outbox.TryDequeue(out byte[] bytes);
                    await webSocket.SendAsync(new ArraySegment<byte>(bytes), WebSocketMessageType.Text, true, stop.Token).ConfigureAwait(false);
                    Interlocked.Add(ref outboxBytes, -bytes.Length);
                }
            }
            catch (Exception)
            {
                // The reader reports the end: the server's reason may be among the unread frames.
            }
        }

        async Task ReceiveAll(int frameBytes)
        {
            var chunk = new ArraySegment<byte>(new byte[16 << 10]);
            while (true)
            {
                var message = new MemoryStream();
                WebSocketReceiveResult part;
                do
                {
                    part = await webSocket.ReceiveAsync(chunk, stop.Token).ConfigureAwait(false);
                    Volatile.Write(ref heard, 1);
                    if (part.MessageType != WebSocketMessageType.Text) throw new IOException("the server closed it");
                    if (message.Length + part.Count > frameBytes) throw new IOException("a frame has more than " + frameBytes + " bytes");
                    message.Write(chunk.Array, 0, part.Count);
                }
                while (!part.EndOfMessage);
                int size = (int)message.Length;
                Json frame = JsonReader.Parse(Encoding.UTF8.GetString(message.GetBuffer(), 0, size));
                bool isFull = Interlocked.Add(ref inboxBytes, size) > QueueBytes;
                inbox.Enqueue(Tuple.Create(frame, size));
                if (isFull) await inboxHasRoom.WaitAsync(stop.Token).ConfigureAwait(false);
            }
        }
    }
}
