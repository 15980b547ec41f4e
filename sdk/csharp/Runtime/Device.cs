using System;
using System.Net.Http;
using System.Security.Cryptography;
using System.Text;
using System.Threading.Tasks;

namespace Tidings
{
    /// <summary>Signs in with a secret that the device keeps. A secret that is new makes a new account.</summary>
    public sealed class Device
    {
        // A redirect would pass the secret on.
        static readonly HttpClient Http = new HttpClient(new HttpClientHandler { AllowAutoRedirect = false })
        {
            Timeout = TimeSpan.FromSeconds(30),
            MaxResponseContentBufferSize = 1 << 20,
        };

        readonly Uri loginUrl;
        readonly string game, secret;

        /// <param name="url">The one that the client connects to.</param>
        public Device(string url, string game, string secret)
        {
            loginUrl = new Uri(new Uri("http" + Socket.Address(url).AbsoluteUri.Substring("ws".Length)), "login");
            this.game = game;
            this.secret = secret;
        }

        public Tokens Tokens => Tokens.From(() => LogIn("token", new Json()));

        /// <summary>For the first run. Keep it, in the keychain if there is one.</summary>
        public static string NewSecret()
        {
            var bytes = new byte[18];
            using (var random = RandomNumberGenerator.Create()) random.GetBytes(bytes);
            return Convert.ToBase64String(bytes);
        }

        /// <summary>Moves this device to the account that made a recovery code, and gives that player's id.</summary>
        public Task<string> Recover(string code, bool removeOtherDevices = false) =>
            LogIn("player", new Json { { "code", code }, { "removeOtherDevices", removeOtherDevices } });

        async Task<string> LogIn(string wanted, Json request)
        {
            request.Add("game", game);
            request.Add("deviceSecret", secret);
            Json reply;
            try
            {
                using (var body = new StringContent(request.ToString(), Encoding.UTF8, "application/json"))
                using (HttpResponseMessage response = await Http.PostAsync(loginUrl, body).ConfigureAwait(false))
                {
                    reply = JsonReader.Parse(await response.Content.ReadAsStringAsync().ConfigureAwait(false));
                }
            }
            catch (Exception error)
            {
                throw TidingsException.Unavailable("cannot sign in: " + error.GetBaseException().Message);
            }
            if (reply[wanted].Text == null) throw TidingsException.Read(reply["error"]);
            return reply[wanted].Text;
        }
    }
}
